"""What a shared lab's visitors may run, and what they share."""
