"""The methods that a head is compared with, one to a file."""
