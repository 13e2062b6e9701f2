"""The passes of the axes level. They serve every device."""
