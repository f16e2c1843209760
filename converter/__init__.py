"""Model in, plan out. Needs no device."""
