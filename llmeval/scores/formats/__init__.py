"""Read and write files of rows, without interpreting their columns."""
