"""The code that the front ends share, apart from the ops that `frontends.positional` builds."""
