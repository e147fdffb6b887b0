"""The tools' one way into the compiler: what is in force, the field that decides it, and what lost and why."""
