"""The steps that the commands share. Each takes values and returns one."""
