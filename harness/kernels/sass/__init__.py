"""Turns disassembled machine code into listings that are free of addresses."""
