"""Typed inputs to the model: what each API means. Every function here is a pure function of the tables."""
