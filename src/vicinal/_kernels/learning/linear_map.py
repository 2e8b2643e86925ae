"""A matrix product in a fixed order. With BLAS, a row's image depends on its place in the batch, and copies part."""

from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel


@kernel
def add_product(rows: Array, matrix: Array, images: Array) -> None:
    for i in range(rows.shape[0]):
        image = images[i]
        for j in range(rows.shape[1]):
            value, line = rows[i, j], matrix[j]
            for column in range(image.size):
                image[column] += value * line[column]
