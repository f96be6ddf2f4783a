"""What every other package uses: errors, safe text, and checks of small values."""
