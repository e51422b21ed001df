"""The formats of vector files. Start from `load` in `reading.py` and `save` in `writing.py`."""
