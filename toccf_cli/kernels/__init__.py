"""All Numba code: arrays and scalars in, nothing imported from the rest of the package."""
