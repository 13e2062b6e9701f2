"""All the code that depends on the operating system. test/project/test_platform.py keeps it here."""
