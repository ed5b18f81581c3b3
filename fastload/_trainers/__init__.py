"""What `Loader` does for particular training frameworks. Importing this needs none of them."""
