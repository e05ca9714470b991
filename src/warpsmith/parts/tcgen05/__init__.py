"""The parts of the GEMM for Blackwell's data-centre cards. None has run on hardware."""
