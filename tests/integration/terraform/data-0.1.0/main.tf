variable "size" { default = 1 }
variable "pw" {
  default   = "changeme"
  sensitive = true
}
resource "terraform_data" "disk" { input = var.size }
output "disk" { value = terraform_data.disk.id }
output "pw" {
  value     = var.pw
  sensitive = true
}
