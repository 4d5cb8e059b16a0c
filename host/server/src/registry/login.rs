//! The user's name and password for a registry.

use docker_credential::{
    CredentialRetrievalError as Fault, DockerCredential, get_credential, get_podman_credential,
};
use oci_client::secrets::RegistryAuth;

use crate::data_folder::variable;

const USER_VARIABLE: &str = "SCONCE_REGISTRY_USERNAME";
const PASSWORD_VARIABLE: &str = "SCONCE_REGISTRY_PASSWORD";

/// How a registry is asked.
pub struct Login {
    pub auth: RegistryAuth,
    /// What to tell the user if the registry wants more.
    pub advice: String,
}

impl Login {
    /// Without a usable one it is anonymous, since most plugins are public.
    pub fn find(registry: &str) -> Self {
        let (auth, state) = match credential(registry) {
            Ok((user, password, source)) => {
                let state =
                    format!("it did not accept the login of {user:?} from {source} for this");
                (RegistryAuth::Basic(user, password), state)
            }
            Err(cause) => (
                RegistryAuth::Anonymous,
                format!("it wants a login, and {cause}"),
            ),
        };
        let advice = format!(
            "{state}; check the repository's name, and run `docker login {registry}` or set \
             {USER_VARIABLE} and {PASSWORD_VARIABLE}"
        );
        Self { auth, advice }
    }
}

/// The name, the password and where they are from; or why there are none.
fn credential(registry: &str) -> Result<(String, String, &'static str), String> {
    if let Some((user, password)) = variable(USER_VARIABLE).zip(variable(PASSWORD_VARIABLE)) {
        return Ok((user, password, "the environment"));
    }
    let docker = get_credential(match registry {
        "docker.io" => "https://index.docker.io/v1/",
        other => other,
    });
    let docker = docker.map(|saved| (saved, "Docker's config"));
    let podman = || get_podman_credential(registry).map(|saved| (saved, "Podman's config"));
    match docker.or_else(|fault| podman().map_err(|_| fault)) {
        Ok((DockerCredential::UsernamePassword(user, password), source)) => {
            Ok((user, password, source))
        }
        Ok((DockerCredential::IdentityToken(_), _)) => {
            Err("the saved one is an identity token, which Sconce cannot use".to_owned())
        }
        Err(Fault::NoCredentialConfigured | Fault::ConfigNotFound | Fault::ConfigReadError) => {
            Err("none was found in Docker's config".to_owned())
        }
        // What it printed may hold a secret.
        Err(Fault::HelperFailure { helper, .. }) => Err(format!("{helper} gave none")),
        Err(fault) => Err(format!("the saved one cannot be read ({fault})")),
    }
}
