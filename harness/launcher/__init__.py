"""The program that CMake puts in front of every compiler. It reuses an object only on evidence.

It starts once for each object, so it uses the standard library alone and imports little of that.
"""
