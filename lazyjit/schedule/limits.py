"""The scheduler's thresholds. Costs are in additions of one element."""

# An extent up to this may be unrolled, and a stride up to it is compiled in. Kernels specialise
# on no other length.
TINY = 16

# Copies of a statement that unrolling may make for a stored value, and with its reductions.
MOST_UNROLLED_STORES = 64
MOST_UNROLLED = 128

# A last axis this long fills enough lanes to be vectorised itself instead of unrolled.
SHORTEST_VECTOR = 8

# Primitives in one kernel. LLVM's time grows faster than this does.
LARGEST_KERNEL = 1500
# To store one of this many unrolled copies would be to store them all, so a kernel grows further.
MANY_COPIES = 4
LARGEST_UNROLLED_KERNEL = 3000
MOST_STORES = 16

# Launches that peeling may make of one kernel: a periodic stencil in three dimensions takes 27.
MOST_BOXES = 64

# Reading an element, and what storing a value and reading it back is worth in recomputation.
LOAD_COST = 2
ROUND_TRIP_COST = 32

# A block of a reduction repays adding up its lanes.
FEWEST_BLOCK_ELEMENTS = 256

# Blocks of a column reduction: enough rows to repay a partial result, which all fit in cache.
FEWEST_BLOCK_ROWS = 32
MOST_PARTIAL_RESULTS = 1 << 17

# From this many elements, sums along an array's two axes share a kernel only by blocks of rows.
SMALLEST_CROSSED_TABLE = 1 << 14

# A strip of columns this tall stays in cache from one pass over it to the next.
TALLEST_STRIP = 2048

# Columns of a transposed operand to read together, so that their cache lines are used up.
TILE = 64

# Memory that a plan may hold beyond its needs, for the sake of fusion or of reusing a buffer.
SPARE_BYTES = 16 << 20
SPARE_RATIO = 1.25

# Zeroing fewer bytes takes less time than asking the system for unused pages.
SMALLEST_BLANK = 1 << 20
