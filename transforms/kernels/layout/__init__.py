"""Layout assignment: choosing the order and the blocking of each tensor's axes in memory."""
