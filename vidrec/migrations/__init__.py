"""All code that exists only to read data stored by earlier releases."""
