"""The program that CMake puts in front of every compiler. It reuses an object only on evidence.

It starts once for each object, so it uses only the standard library, and imports little of that.
"""
