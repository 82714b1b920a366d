variable "principals" {
  type = string
}

# Any output of the main module may be declared here.
variable "bucket_id" {
  type = string
}

resource "terraform_data" "grant" {
  for_each = toset(compact(split(",", var.principals)))
  input    = { bucket = var.bucket_id, principal = each.key }
}
