"""Was a suspect trained on the company's texts? TRIDENT, and sealing (docs/works.md)."""
