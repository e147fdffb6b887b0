"""Shell completion. Each shell's script hands the line to `meshctl __complete`, which reads the commands' parsers."""
