"""What people and programs touch. It only wires the other packages together."""
