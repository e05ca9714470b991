"""The operators of Blackwell's data-centre cards. None has run on hardware."""
