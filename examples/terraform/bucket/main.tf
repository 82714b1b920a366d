# A bucket that exists only in Terraform's state, so that trying it needs no account and no download.

variable "name" {
  type = string
}

variable "region" {
  type = string
}

variable "rules" {
  type    = list(object({ prefix = string, days = number }))
  default = []
}

variable "ownerPrincipals" {
  type    = string
  default = ""
}

resource "terraform_data" "bucket" {
  input            = { name = var.name, rules = var.rules, owners = var.ownerPrincipals }
  triggers_replace = var.region
}

output "bucket_id" {
  value = terraform_data.bucket.id
}

output "public_info" {
  value = { url = "https://${var.name}.${var.region}.example", owners = var.ownerPrincipals }
}

output "access_key" {
  value     = sha256(terraform_data.bucket.id)
  sensitive = true
}
