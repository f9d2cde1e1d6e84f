"""What reading keeps of a file, so that writing can give it back."""
