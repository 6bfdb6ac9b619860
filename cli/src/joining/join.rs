//! `join`: from a token to a credential of this host's own.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, IsTerminal, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use gleaner_protocol::dial::{self, Credential, Joined, MasterAddress, Token};
use gleaner_protocol::host::node_name;
use gleaner_protocol::joining::joining_client::JoiningClient;
use gleaner_protocol::joining::{JoinReply, JoinRequest};
use gleaner_protocol::state_dir::check_trusted;
use gleaner_protocol::text::{decode_saved, printable, without_comments};

use super::services::Services;
use crate::args::JoinArgs;
use crate::terminal::say;
use crate::{UsageError, daemon, exit};

const LONGEST_TOKEN: u64 = 64 * 1024;
const REPLY_DEADLINE: Duration = Duration::from_secs(30);

/// Longer than it takes to replace a leader that has died.
const ELECTION: Duration = Duration::from_secs(15);

pub async fn join(args: JoinArgs) -> Result<u8> {
    let token = read_token(&args).map_err(UsageError)?;
    // Whatever can fail here is found before the token is spent.
    let services = match args.state_dir {
        None => Services::find().await?,
        Some(_) => None,
    };
    let state_dir = match &services {
        Some(services) => services.agent_state_dir.clone(),
        None => daemon::state_dir(args.state_dir.as_deref(), "agent")?,
    };
    prepare(&state_dir)?;
    let former = Joined::read(&state_dir).ok().flatten();
    let reply = ask_masters(&token, former).await?;

    let credential = Credential {
        principal: reply.principal,
        secret: reply.secret,
    };
    let joined = Joined::new(token.masters, reply.authority, credential);
    let path = Joined::path(&state_dir);
    joined.write(&state_dir).with_context(|| {
        format!(
            "cannot write {}; join again with a new token",
            path.display()
        )
    })?;
    say(format_args!(
        "joined {} as {}",
        joined.masters.join(","),
        printable(&joined.credential.principal)
    ));
    match (services, args.state_dir) {
        (Some(services), _) => services.switch_over()?,
        (None, None) => say("now start or restart `gleaner agent`; it needs no --master"),
        (None, Some(_)) => say(format_args!(
            "now start or restart `gleaner agent --state-dir {}`; it needs no --master",
            state_dir.display()
        )),
    }
    Ok(exit::SUCCESS)
}

fn read_token(args: &JoinArgs) -> Result<Token> {
    let mut bytes = Vec::new();
    match (args.token.as_deref(), &args.token_file) {
        (Some(text), _) if text != "-" => return Ok(text.parse()?),
        (_, Some(path)) if path != "-" => File::open(path)
            .and_then(|file| file.take(LONGEST_TOKEN).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?,
        _ if io::stdin().is_terminal() => {
            say("paste the token from `gleaner token create`, and press Enter:");
            io::stdin()
                .lock()
                .take(LONGEST_TOKEN)
                .read_until(b'\n', &mut bytes)?
        }
        _ => io::stdin().take(LONGEST_TOKEN).read_to_end(&mut bytes)?,
    };
    Ok(without_comments(&decode_saved(&bytes)?).parse()?)
}

fn prepare(state_dir: &Path) -> Result<()> {
    check_trusted(state_dir).map_err(|problem| anyhow!(problem))?;
    let make = || {
        if !state_dir.is_dir() {
            fs::create_dir_all(state_dir)?;
            // As the agent makes it: tasks pass through to their sandboxes.
            fs::set_permissions(state_dir, Permissions::from_mode(0o711))?;
        }
        tempfile::tempfile_in(state_dir).map(drop)
    };
    make().with_context(|| format!("cannot write in {}", state_dir.display()))
}

enum Miss {
    Follower(String),
    Absent(String),
    Refused(String),
}

async fn ask_masters(token: &Token, former: Option<Joined>) -> Result<JoinReply> {
    // Another cluster is not shown this host's old secret.
    let is_same_cluster = |former: &Joined| {
        dial::certificates(&former.authority)
            .is_ok_and(|trusted| trusted.iter().any(|one| dial::pin_of(one) == token.pin))
    };
    let former = former
        .filter(is_same_cluster)
        .map(|former| former.credential);
    let (former_principal, former_secret) = former
        .map(|former| (former.principal, former.secret))
        .unwrap_or_default();
    let request = JoinRequest {
        hostname: node_name(),
        former_principal,
        former_secret,
    };
    let started = Instant::now();
    loop {
        let (mut reasons, mut may_mend) = (Vec::new(), false);
        for master in token.addresses() {
            match ask(&master, &token.credential, request.clone()).await {
                Ok(reply) => return Ok(reply),
                Err(Miss::Refused(why)) => bail!("{master} refuses: {why}"),
                Err(Miss::Absent(why)) => reasons.push(why),
                Err(Miss::Follower(why)) => {
                    may_mend = true;
                    reasons.push(why);
                }
            }
        }
        if !may_mend || started.elapsed() > ELECTION {
            bail!(
                "{}. Check that the token has not expired or been revoked, and that this host can reach that port; `gleaner token create --address` names another address",
                reasons.join("; ")
            );
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn ask(
    master: &MasterAddress,
    credential: &Credential,
    request: JoinRequest,
) -> Result<JoinReply, Miss> {
    let connection = dial::connect(master, Some(credential)).await;
    let mut client =
        JoiningClient::new(connection.map_err(|error| Miss::Absent(error.to_string()))?);
    match tokio::time::timeout(REPLY_DEADLINE, client.join(request)).await {
        Ok(Ok(reply)) => Ok(reply.into_inner()),
        Ok(Err(status)) if status.code() == tonic::Code::Unavailable => Err(Miss::Follower(
            format!("{master}: {}", printable(status.message())),
        )),
        Ok(Err(status)) => Err(Miss::Refused(printable(status.message()).into_owned())),
        Err(_) => Err(Miss::Absent(format!("{master} does not answer"))),
    }
}
