"""The approval page, on which a user confirms a call if their host does not support elicitation."""
