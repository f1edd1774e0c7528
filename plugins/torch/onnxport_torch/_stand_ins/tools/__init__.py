"""What the stand-ins are built with."""
