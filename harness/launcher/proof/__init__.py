"""Has the compiler show that an object does not depend on the characters of its cell's path."""
