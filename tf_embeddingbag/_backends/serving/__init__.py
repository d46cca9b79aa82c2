"""Stock ops for an export, which needs neither gradients nor static shapes."""
