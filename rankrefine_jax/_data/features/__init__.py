"""What the items are, as blocks of numbers: from columns, from SMILES or from texts."""
