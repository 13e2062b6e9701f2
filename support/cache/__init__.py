"""The disk cache: its store, and the digests of the files and the compiler that an entry depends on."""
