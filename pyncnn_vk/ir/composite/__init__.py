"""Operations that are built from several primitives."""
