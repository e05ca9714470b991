"""Products whose A stores only some of its elements."""
