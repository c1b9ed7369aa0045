"""The paper's figures and timing tables."""
