"""The compiler's passes, in folders by level and then by device. `pipeline` puts them in order."""
