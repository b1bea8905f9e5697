"""One account of the rows: which are independent, which have a label, and with what chance."""
