"""The parts for products of complex numbers and of quaternions."""
