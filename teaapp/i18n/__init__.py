"""Messages for users, their stored codes and their translations."""
