"""The textual form of the IR: its parser, its printer and their grammar."""
