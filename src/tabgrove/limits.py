"""The sizes beyond which input is refused at once, or clipped."""

MOST_COLUMNS = 200_000
MOST_CLASSES = 2_000
MOST_CELL_BYTES = 2**24
MOST_SHEET_CELLS = 100_000_000
# A sheet's rectangle may have this many cells per filled one, or the second figure in any case.
MOST_SHEET_EMPTINESS, ALWAYS_READ_CELLS = 50, 5_000_000
# A compressed file may unpack to this many times its size, or to the second figure in any case.
MOST_SWELLING, ALWAYS_UNPACKED_BYTES = 300, 2**28
LARGEST_NUMBER = 1e30  # infinities are clipped here, where float32 differences cannot overflow
