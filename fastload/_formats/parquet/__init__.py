"""Parquet. pyarrow decodes it, and large strings are found and read where they lie."""
