// Package live joins a configuration's files with the cluster's Tenants,
// TenantSets, Profiles and Guards. `serve`, the controller and the commands all
// use it, so that they arrive at the same policy.
//
// It trusts whoever can write those resources as an administrator, but not to
// write them well: each goes through the files' decoder, and one that is bad
// fails by itself and never allows more. A Tenant that the controller made for
// an object says only which object that is. Its spec is filled in anew from the
// set, so an edit of the set takes effect without the controller.
package live
