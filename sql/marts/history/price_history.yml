description: Each price that a product has had
owner: merchandising
mode: snapshot
unique_key: [sku]
