"""All the code that depends on the operating system."""
