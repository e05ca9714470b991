"""The parts for an A that keeps two of every four elements along K."""
