"""What every importer shares, apart from the ops that `frontends.positional` builds."""
