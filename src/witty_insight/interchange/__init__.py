"""Files in and out: HAR and ATIF."""
