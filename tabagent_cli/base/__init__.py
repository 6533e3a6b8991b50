"""What knows nothing of decisions: errors, files, masking, encoders and the LLM client."""
