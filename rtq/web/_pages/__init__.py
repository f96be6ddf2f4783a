"""One module for each page, and for the changes that its buttons make."""
