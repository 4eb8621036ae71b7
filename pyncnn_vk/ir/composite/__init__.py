"""Operations that are written in primitives."""
